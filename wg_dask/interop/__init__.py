"""Adapters to other libraries. Each imports its own library, and nothing else imports them."""
