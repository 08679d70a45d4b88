"""Specificity: does the circuit serve its own task, and not the tasks of rival circuits?"""
