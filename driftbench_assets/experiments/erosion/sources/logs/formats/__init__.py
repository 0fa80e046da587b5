"""One reader for each format, which gives its messages the OpenAI or Anthropic form."""
