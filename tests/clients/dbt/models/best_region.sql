{{ config(materialized='table') }}

select region, cents from {{ ref('totals') }} order by cents desc limit 1
