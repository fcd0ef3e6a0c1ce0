# The images of docker-compose.yml, one target each. None has TensorFlow, and none runs as root.
# The base is any Debian or Ubuntu with Python 3.11 or later and its venv module.
ARG BASE_IMAGE=python:3.12-slim-bookworm

FROM ${BASE_IMAGE} AS python
ENV PATH=/opt/cascade/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
# A new volume takes the owner of the folder that it is mounted on.
RUN python3 -m venv /opt/cascade \
    && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin cascade \
    && install -d -o cascade -g cascade -m 700 /fleet /state /logins/worker /logins/demo /logins/viewer

FROM python AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM python AS installed
COPY --from=wheel /wheel /wheel
RUN pip install /wheel/*.whl
ENTRYPOINT ["cascade"]

# The main loop touches this file every few seconds: a device's while it turns, a worker's while it is connected.
FROM installed AS watched
ENV WATCHDOG_FILE=/tmp/alive WATCHDOG_USEC=20000000
HEALTHCHECK --interval=5s --start-period=60s CMD find /tmp/alive -newermt '-20 seconds' | grep -q .

FROM installed AS broker
RUN apt-get update && apt-get install -y --no-install-recommends mosquitto procps && rm -rf /var/lib/apt/lists/* \
    && pip install "$(echo /wheel/*.whl)[fleet]"
COPY broker/start.sh /start.sh
ENV CASCADE_FLEET_DIR=/fleet CASCADE_CONFIG=/fleet/operator.yaml
USER 10001
HEALTHCHECK --interval=5s --start-period=60s CMD ["cascade", "doctor", "--only", "login"]
ENTRYPOINT ["sh", "/start.sh"]

FROM watched AS worker
USER 10001

FROM watched AS device
RUN pip install "$(echo /wheel/*.whl)[camera]"
ENV CASCADE_STATE_DIR=/state
USER 10001

FROM installed AS dashboard
RUN pip install "$(echo /wheel/*.whl)[dashboard]"
USER 10001
HEALTHCHECK --interval=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8470/healthz')"]
