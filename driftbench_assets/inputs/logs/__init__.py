"""The stages of reading recorded chats: records, flat logs, order, messages, repeats and notes.

Other packages use `inputs.transcripts`, which runs them.
"""
