#!/usr/bin/env bash
# Builds the Dockerfile and runs check.py in the image, with no container engine and no registry. Run it as root.
# docs/deployment.md lists the variables.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [ -z "${IMAGE_STORAGE:-}" ]; then
    IMAGE_STORAGE=$(mktemp -d)
    trap 'rm -rf --one-file-system "$IMAGE_STORAGE"' EXIT
fi
read -ra build_flags <<< "${BUILD_FLAGS:-}"
read -ra run_flags <<< "${RUN_FLAGS:-}"
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker  # the OCI format has no HEALTHCHECK
buildah=(buildah --storage-driver vfs --root "$IMAGE_STORAGE/root" --runroot "$IMAGE_STORAGE/run")
base=localhost/stand-in

if ! "${buildah[@]}" inspect --type image "$base" &> /dev/null; then
    # Like the Dockerfile's base, it is Debian with Python and its headers, and has no compiler.
    container=$("${buildah[@]}" from scratch)
    root=$("${buildah[@]}" mount "$container")
    debootstrap --variant=minbase --include=ca-certificates trixie "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
    micromamba create --yes --quiet --always-copy --prefix "$root/opt/python" --relocate-prefix /opt/python \
        --channel conda-forge "python=$(cat .python-version)"
    "${buildah[@]}" config --env PATH=/opt/python/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    "${buildah[@]}" commit --rm "$container" "$base"
fi

"${buildah[@]}" build --pull-never --build-arg "BASE=$base" ${TORCH_INDEX:+--build-arg "TORCH_INDEX=$TORCH_INDEX"} \
    "${build_flags[@]}" --tag localhost/textblind .

container=$("${buildah[@]}" from --pull-never localhost/textblind)
"${buildah[@]}" inspect --type image localhost/textblind |
    "${buildah[@]}" run --cap-drop all --volume "$PWD/docker/image:/check:ro" --volume "$PWD/docs/images:/images:ro" \
        "${run_flags[@]}" "$container" -- python /check/check.py
