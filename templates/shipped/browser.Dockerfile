FROM base
USER root
RUN apt-get update -qq -o Acquire::Languages=none && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
      chromium-headless-shell fonts-liberation libnss3-tools && \
    apt-get clean && rm -rf /var/lib/apt/lists/*
USER user
RUN mkdir -p ~/.pki/nssdb && certutil -N -d sql:$HOME/.pki/nssdb --empty-password
