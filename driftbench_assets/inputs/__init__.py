"""Readers for the files that users bring: text, JSON, tables, documents, corpora and downloads.

Code belongs here if any experiment could use it to turn a file or a download into plain values, or to refuse
it with a message that names the place and the remedy. An experiment's own formats, such as scripts and
recorded chats, belong in its folder. Locks hash what these readers return, so that must not change.
"""
