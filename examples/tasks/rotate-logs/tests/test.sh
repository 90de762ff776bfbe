#!/bin/bash
cd /var/log/shop
reward=1
for day in 2024-12-31 2025-01-31 2025-02-28; do
    [[ ! -e $day.log && $(zcat $day.log.gz) == "orders of $day" ]] || { echo "$day is not compressed"; reward=0; }
done
for day in 2025-03-01 2025-04-15; do
    [[ $(cat $day.log) == "orders of $day" ]] || { echo "$day has been changed"; reward=0; }
done
echo $reward >/logs/verifier/reward.txt
