# A LiteLLM proxy's file. Every value with "secret" in it must stay out of the import's output.
model_list:
  - model_name: chat
    litellm_params:
      model: azure/chat-eu
      api_base: os.environ/AZURE_EU
      api_key: sk-secret-azure
      api_version: 2024-10-21
      weight: 3
      rpm: 600
      max_budget: 50
      budget_duration: 1d
    model_info: {base_model: azure/gpt-4.1}
  - model_name: chat
    litellm_params:
      model: openai/our-model
      api_base: http://127.0.0.1:2/v1
      api_key: os.environ/LOCAL_KEY
      weight: 1
      max_parallel_requests: 8
      timeout: 600
      temperature: 0.2
      input_cost_per_token: 3e-06
      output_cost_per_token: 0.000015
      extra_headers: {Authorization: Bearer secret-header, X-Title: Shop}
    tpm: 100_000
  - model_name: anthropic/*
    litellm_params: {model: anthropic/*, litellm_credential_name: claude}
  - model_name: sonnet
    litellm_params:
      model: bedrock/converse/us.anthropic.claude-sonnet-4-5-20250929-v1:0
      aws_region_name: us-west-2
      aws_secret_access_key: secret-aws-value
  - model_name: inline
    litellm_params: {model: vertex_ai/gemini-2.5-pro, vertex_project: p, vertex_credentials: '{"private_key": "secret"}'}
  - model_name: in-path
    litellm_params: {model: openai/m, api_base: "https://example.com/sk-secret-azure/v1"}
  - model_name: in-query
    litellm_params: {model: openai/m, api_base: "https://example.com/v1?key=secret"}
  - model_name: with-login
    litellm_params: {model: openai/m, api_base: "https://me:secret@example.com/v1"}
  - model_name: rewritten-*
    litellm_params: {model: openai/gpt-*}
  - model_name: command
    litellm_params: {model: cohere/command-r, api_key: secret-cohere}
  - model_name: pictures
    litellm_params: {model: openai/gpt-image-1}
    model_info: {mode: image_generation}
credential_list:
  - credential_name: claude
    credential_values: {api_key: secret-claude, api_base: "http://127.0.0.1:3"}
router_settings:
  fallbacks: [{chat: [anthropic/claude-haiku-4-5, gone]}]
  model_group_alias: {gpt-4: chat}
  provider_budget_config: {bedrock: {budget_limit: 20, time_period: 7d}}
  allowed_fails: 2
  cooldown_time: 45
  redis_password: secret-redis
litellm_settings:
  max_budget: 1000
  budget_duration: 30d
  success_callback: [langfuse]
general_settings:
  master_key: sk-secret-master
  database_url: postgresql://me:secret@db/litellm
environment_variables:
  LOCAL_KEY: secret-local
