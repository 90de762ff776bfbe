#!/bin/bash
gzip /var/log/shop/{2024-*,2025-0[12]-*}.log
