"""Conversation-level emotion classifiers in plain torch. Importing this package does not import torch."""
