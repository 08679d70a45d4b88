"""Generalisation and compression: does the claim hold beyond these prompts, and for the circuit's size?"""
