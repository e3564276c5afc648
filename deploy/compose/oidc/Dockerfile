FROM node:22-alpine
WORKDIR /app
COPY --chmod=0644 .npmrc package.json package-lock.json ./
RUN npm ci && npm cache clean --force
COPY --chmod=0644 provider.js ./
USER 1000:1000
ENTRYPOINT ["node", "/app/provider.js"]
