version: 2
sources:
  - name: shop
    schema: public
    tables:
      - name: orders
models:
  - name: paid
    description: Orders without refunds
    columns:
      - name: id
        data_tests: [unique, not_null]
      - name: cents
        description: The buyer's price
      - name: country
        data_tests:
          - relationships:
              arguments: { to: ref('countries'), field: country }
  - name: totals
    columns:
      - name: region
        data_tests:
          - unique
          - accepted_values:
              arguments: { values: [north, south] }
  - name: best_region
    columns:
      - name: region
        data_tests: [not_null]
