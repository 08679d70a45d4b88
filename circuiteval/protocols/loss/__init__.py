"""Loss and distribution: what does removing the circuit cost?"""
