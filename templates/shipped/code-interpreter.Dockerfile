FROM base
USER root
RUN apt-get update -qq -o Acquire::Languages=none && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io \
      python3-ipykernel python3-pandas python3-matplotlib && \
    apt-get clean && rm -rf /var/lib/apt/lists/*
USER user
# The first import of matplotlib would otherwise spend seconds on its font cache.
RUN python3 -c 'import matplotlib.pyplot, pandas'
