"""Experiment 1: does a model lose its institution's context over a long chat?"""
