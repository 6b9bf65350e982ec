# shellcheck shell=bash disable=SC2154,SC2034 # gpu-check-run and the parts share variables with this
# Finds the GPUs and NVIDIA's libraries, and sets up the bundle's programs to run here.

# Sets gpus to their number, and gpu_name, gpu_mib (free) and architecture (90 for sm_90) from the first.
find_gpus() {
  local lines capability
  lines=$(nvidia-smi ${CUDA_VISIBLE_DEVICES:+--id="$CUDA_VISIBLE_DEVICES"} --format=csv,noheader,nounits \
    --query-gpu=name,memory.free,compute_cap 2>&1) || refuse "nvidia-smi finds no GPU on this host: $lines"
  gpus=$(wc -l <<<"$lines")
  IFS=, read -r gpu_name gpu_mib capability <<<"$lines"
  architecture=${capability//[!0-9]/}
  gpu_mib=${gpu_mib//[!0-9]/}
  # A GPU that shares the host's memory reports none of its own.
  [[ -n $gpu_mib ]] || gpu_mib=$(awk '/^MemAvailable/ { print int($2 / 1024) }' /proc/meminfo)
}

# The folders of NVIDIA's Python packages, and then the toolkit's and a container's usual ones.
nvidia_folders() {
  local site folder
  while read -r site; do
    for folder in "$site"/nvidia/*/lib; do
      if [[ -d $folder ]]; then printf '%s:' "$folder"; fi
    done
  done < <(python3 -c 'import sys; print(*sys.path, sep="\n")' 2>/dev/null)
  echo /usr/local/cuda/lib64:/usr/local/nvidia/lib64
}

# Prints the first missing module in what --version says. The bundle has no reader of tables, and needs none.
missing_module() { grep -v ^arrow | grep -m1 'not available'; }

modules_load() {
  local versions
  versions=$(LD_LIBRARY_PATH=$library_path lockstep --version 2>&1) && ! missing_module <<<"$versions" >/dev/null
}

# Sets library_path, which only the bundle's programs get: its libraries could break the host's own.
use_the_bundle() {
  export PATH=$here/bin:$here/system/usr/bin:$PATH:/usr/local/cuda/bin
  export LOCKSTEP_SOURCE_DIR=$here OPAL_DESTDIR=$here/system PMIX_DESTDIR=$here/system
  export PMIX_MCA_pcompress_base_silence_warning=1 OMPI_MCA_plm=isolated OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
  mpirun=(orterun --allow-run-as-root --oversubscribe --bind-to none)
  library_path=$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  modules_load || library_path+=:$(nvidia_folders)
}

describe_the_host() {
  library_path=${LD_LIBRARY_PATH-} run nvidia-smi --query-gpu=name,memory.total,driver_version,power.limit --format=csv
  run lockstep --version
  if missing_module <output >/dev/null; then
    fail "$(missing_module <output); put the library's folder in LD_LIBRARY_PATH, or its python3 on the PATH"
  fi
  note "$gpus × $gpu_name"
}

needs_fp8() { ((architecture >= 89)) || not_run "FP8 takes sm_89 or later"; }
needs_several_gpus() { ((gpus > 1)) || not_run "there is one GPU"; }
