"""Faithfulness and sufficiency: does the circuit do the task?"""
