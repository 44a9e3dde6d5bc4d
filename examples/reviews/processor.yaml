# Any Chat Completions server will do. The defaults suit a local llama-server.
chat_model_connections:
  - name: main
    provider: openai
    base_url: ${MODEL_URL:-http://127.0.0.1:8080/v1}
    api_key: ${MODEL_API_KEY:-none}
    max_concurrency: 32

chat_model_setups:
  - name: reviewer
    connection: main
    model: ${MODEL_NAME:-local}
    prompt: review
    max_tokens: 48
    # The score comes first, so a reply that runs long is still of use.
    on_truncated: accept
    # A very small model gives an empty reply now and then.
    max_retries: 7
    retry_wait_interval: 100ms

prompts:
  - name: review
    messages:
      - role: system
        content: >-
          Give the customer's satisfaction as a score from 1 to 5,
          then the main reason in one short sentence.
      - role: user
        content: "{review}"
