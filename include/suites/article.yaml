# Needs OPENROUTER_API_KEY, or the Airflow connection `openrouter`. It has no schedule, so it runs only when started.
# Three of the article's seven models are gone. OpenRouter dropped Kimi K2 Thinking and Qwen3 235B A22B Thinking 2507
# in November 2026, so they are left out.
# Google shut down the article's Gemini 3 Pro Preview in March 2026, so its successor replaces it.
name: article
description: >-
  The example of "How do language models solve Bayesian network inference?": one query on four nodes, put to five
  of the article's seven models. The exact answer is 0.7899679579812788.
seed: 1
models:
  - {name: openrouter/deepseek/deepseek-r1-0528, max_tokens: 64000}
  - {name: openrouter/z-ai/glm-4.7, max_tokens: 64000}
  - name: openrouter/anthropic/claude-sonnet-4.5
    max_tokens: 64000
    reasoning_effort: high
  - {name: openrouter/google/gemini-3.1-pro-preview, max_tokens: 64000}
  - name: openrouter/openai/gpt-5.2
    max_tokens: 64000
    reasoning_effort: high
modes: [raw, code]
judge: {name: openrouter/google/gemini-3.1-pro-preview, max_tokens: 8000}
budget: {usd: 8}
networks:
  - file: diamond.bif
    queries:
      - {target: {V3: s1}, given: {V1: s0}}
