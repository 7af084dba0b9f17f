# Makes the stand-in for AMD's published image. The role's method `build` does not use this file.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}
COPY megablocks /root/megablocks
COPY Stanford-Megatron-LM /root/megablocks/third_party/Stanford-Megatron-LM
RUN cd /root/megablocks && sed --in-place s/cub::/hipcub::/ csrc/histogram.h \
 && pip install --no-cache-dir --no-deps --no-build-isolation --editable . \
 && cd third_party/Stanford-Megatron-LM && bash apply_patch.sh
