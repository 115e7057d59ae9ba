shop:
  target: logmill
  outputs:
    logmill:
      type: postgres
      host: "{{ env_var('PGHOST') }}"
      port: "{{ env_var('PGPORT') | as_number }}"
      user: dbt
      password: ""
      dbname: logmill
      schema: public
      threads: 3
