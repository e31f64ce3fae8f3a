# Build from the top of the checkout: docker build -f deploy/docker/Dockerfile -t nbfilter .
# The image holds no Redis: set redis.url, as compose.yaml does.
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml pins.txt README.md LICENSE ./
COPY nbfilter nbfilter
COPY deploy deploy
RUN python -m venv /opt/nbfilter && /opt/nbfilter/bin/pip install --no-cache-dir -c pins.txt .

FROM python:3.11-slim
RUN useradd --uid 10025 --user-group --no-create-home --shell /usr/sbin/nologin nbfilter \
    && install -d -o nbfilter -g nbfilter -m 700 /var/lib/nbfilter
COPY --from=build /opt/nbfilter /opt/nbfilter
ENV PATH=/opt/nbfilter/bin:$PATH
USER 10025:10025
VOLUME /var/lib/nbfilter
CMD ["nbfilter", "serve"]
