"""Where subjects come from: held and recorded chats, probes and replays."""
