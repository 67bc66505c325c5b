"""Adapters for agent frameworks: `anthropic`, `langgraph` and `openai_agents`. Each imports only its own framework."""
