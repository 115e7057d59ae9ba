{{ config(materialized='view') }}

with orders as (select * from {{ source('shop', 'orders') }})

select id, country, cents from orders where cents > 0 -- refunds are negative
