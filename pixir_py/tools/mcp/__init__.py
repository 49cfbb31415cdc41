"""Tools from MCP servers, through the official SDK. The SDK is in the extra `mcp`, and is imported only to connect."""
