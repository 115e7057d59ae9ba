select * from (select sum(cents) as cents from {{ ref('totals') }}) all_regions
where cents is distinct from (select sum(cents) from {{ ref('paid') }} where country in (select country from {{ ref('countries') }}))
