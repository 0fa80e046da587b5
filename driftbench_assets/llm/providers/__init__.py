"""One adapter per provider. SDKs load on first use."""
