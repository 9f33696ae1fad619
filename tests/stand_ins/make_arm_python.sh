#!/bin/sh
# Unpack Debian's aarch64 Python, with numpy and LiteRT, into the folder $1. $1/python runs it under qemu-user.
set -eu
root=$1
mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial"
touch "$root/apt/status"
apt() {
    apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o Debug::NoLocking=1 \
        -o Dir::State="$root/apt" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt" "$@"
}
apt update
apt install --download-only --no-install-recommends -y python3.11 libstdc++6
for package in "$root"/apt/archives/*.deb; do dpkg -x "$package" "$root"; done
"$2" -m pip install --quiet --target "$root/packages" --only-binary :all: --python-version 3.11 \
    --platform manylinux_2_28_aarch64 --platform manylinux_2_27_aarch64 --platform manylinux2014_aarch64 ai-edge-litert
# XNNPACK crashes if it reads the host's description of the processor.
mkdir -p "$root/proc"
for core in $(seq 0 $(($(nproc --all) - 1))); do
    printf 'processor\t: %s\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\nCPU revision\t: 1\n\n' "$core"
done > "$root/proc/cpuinfo"
cat > "$root/python" <<SCRIPT
#!/bin/sh
PYTHONHOME="$root/usr" PYTHONPATH="$root/packages" exec qemu-aarch64 -cpu cortex-a76 -L "$root" "$root/usr/bin/python3.11" "\$@"
SCRIPT
chmod +x "$root/python"
