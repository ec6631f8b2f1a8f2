# Loaded by `make up`, `make demo`, the Compose file and Astro. An entry is written when it is new or has changed
# here, so edits made in the UI outlive a restart. Keep keys out of this file: add them under Admin > Connections.
airflow:
  connections:
    - conn_id: openrouter
      conn_type: bayesmill_endpoint
    - conn_id: openai
      conn_type: bayesmill_endpoint
    - conn_id: anthropic
      conn_type: bayesmill_endpoint

  # A task that calls `name/model` takes a slot of the pool `bayesmill_name`, or else of `bayesmill_other`.
  # Each such task has up to the model's `concurrency` calls in flight.
  pools:
    - pool_name: bayesmill_openrouter
      pool_slot: 4
      pool_description: Tasks that call OpenRouter.
    - pool_name: bayesmill_openai
      pool_slot: 4
      pool_description: Tasks that call OpenAI.
    - pool_name: bayesmill_local
      pool_slot: 1
      pool_description: Tasks that run a model in process. One uses every core.
    - pool_name: bayesmill_other
      pool_slot: 4
      pool_description: Tasks that call an endpoint with no pool of its own.

  variables:
    # A distillation that may cost more dollars than this waits for approval.
    - variable_name: bayesmill_approval_usd
      variable_value: "5"
