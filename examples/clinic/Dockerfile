# taugrid's image with this domain in it. taugrid's docs/custom-domains.md says how to use it.
ARG TAUGRID_IMAGE=taugrid:local
FROM ${TAUGRID_IMAGE}
COPY --chown=10001 pyproject.toml /domains/clinic/
COPY --chown=10001 clinic_domain /domains/clinic/clinic_domain
ENV TAUGRID_DOMAINS=/domains/clinic
