"""Frozen, validated descriptions: recipe, task, labels, model contract and the official cases."""
