"""Functional characterisation: what does the circuit respond to, and where does it fail?"""
