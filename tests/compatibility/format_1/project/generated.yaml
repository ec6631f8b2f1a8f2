name: generated
seed: 11
models: baseline/exact
networks:
  - generate: {nodes: [6, 12], treewidth: [2, 3], states: 3, deterministic: 0.2, queries: 2}
  - generate: {nodes: 9, shape: [chain, polytree, grid], names: [abstract, meaningful, misleading], queries: 1}
  - published: asia
    queries: {count: 4}
