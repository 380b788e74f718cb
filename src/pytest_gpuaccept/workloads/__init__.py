"""Loads that run in a worker on a card. They measure and never judge."""
