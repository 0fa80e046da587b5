"""The study file: the settings that experiments share, reading and locating it, and `init`'s starter.

An experiment's own section belongs in its folder, and the lock in `preregistration`.
"""
