"""`/stores` served by the Memory API of Alibaba Cloud CMS (AgentLoop), through the official SDK."""
