FROM debian:12
WORKDIR /var/log/shop
RUN for day in 2024-12-31 2025-01-31 2025-02-28 2025-03-01 2025-04-15; do echo "orders of $day" >$day.log; done
