"""Readers for the files that users bring: text, JSON, tables, corpora, scripts and recorded chats.

Code belongs here if it turns a file or a download into plain values, or refuses it with a message that
names the place and the remedy. Nothing here knows of studies, models or the warehouse.
"""
