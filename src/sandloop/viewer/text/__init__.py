"""Text from models, users and files, made into harmless markup."""
