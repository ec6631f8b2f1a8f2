name: pinned
seed: 5
models: [baseline/exact, fake/model]
modes: [raw, code, tools]
judge: fake/judge
budget: {usd: 5}
networks:
  - generate: {nodes: [5, 7], states: 2, count: 1, queries: 2}
  - file: diamond.bif
    queries:
      - {target: {V3: s1}, given: {V1: s0}}
