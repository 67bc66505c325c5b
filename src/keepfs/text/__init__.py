"""Plain-text analysis: words, terms, passages, dates and token counts. Knows nothing of the store."""
