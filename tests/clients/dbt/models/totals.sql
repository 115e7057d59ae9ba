{{ config(materialized='materialized_view') }}

select region, sum(cents) as cents from {{ ref('paid') }} join {{ ref('countries') }} using (country) group by region
