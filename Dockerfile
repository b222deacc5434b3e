# The worker and the HTTP server, for use with your own Temporal and Postgres.
FROM python:3.15-slim AS build
COPY . /source
RUN python -m venv /opt/taskloom && /opt/taskloom/bin/pip install --no-cache-dir /source

FROM python:3.15-slim
RUN useradd --create-home --uid 10001 taskloom && install -d -o taskloom -m 700 /data
COPY --from=build /opt/taskloom /opt/taskloom
ENV PATH=/opt/taskloom/bin:$PATH TASKLOOM_HOME=/data TASKLOOM_LOG_FORMAT=json
USER taskloom
WORKDIR /data
EXPOSE 8420
ENTRYPOINT ["taskloom"]
CMD ["worker"]
