repos:
  - repo: local
    hooks:
      - {id: format, name: ruff format, entry: uv run ruff format, language: system, types: [python]}
      - {id: lint, name: ruff check, entry: uv run ruff check --fix, language: system, types: [python]}
      - {id: types, name: mypy, entry: uv run mypy, language: system, types: [python], pass_filenames: false}
      - {id: layers, name: import rules, entry: uv run lint-imports, language: system, types: [python], pass_filenames: false}
