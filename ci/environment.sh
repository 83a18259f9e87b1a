# Sourced by the scripts beside it. Whatever they install goes into .env/ in the checkout.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
environments=$PWD/.env
mkdir -p "$environments"
export PIP_DISABLE_PIP_VERSION_CHECK=1
# Ranks outnumber cores already.
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# Without bytecode, every rank of every job would compile the library and the tests again.
unset PYTHONDONTWRITEBYTECODE

announce() { printf '\n== %s\n' "$*"; }

fail() {
    echo "error: $*" >&2
    exit 1
}

# compiling COMMAND...: every build of the extension has the same flags, whatever its folder.
# So ccache, if it is there, compiles each file once, and repeats the warnings for later builds.
compiling() {
    local compiler=${CC:-gcc}
    [[ $compiler == *ccache* ]] || ! type -P ccache >/dev/null || compiler="ccache $compiler"
    CC=$compiler CPPFLAGS="${CPPFLAGS:-} -Wall -Wextra" LC_ALL=C.UTF-8 \
        CCACHE_DIR=$environments/ccache CCACHE_NOHASHDIR=1 "$@"
}

# Ahead of the tests, since a rank with a limit on the size of files would leave half a file.
compile_bytecode() { python -m compileall -q "$1/hccl_mpi"; }

# use_python [EXTRAS]: puts on PATH a virtual environment with the checkout built and installed.
use_python() {
    local venv=$environments/python extras=${1:-} sources
    if [[ ! -x $venv/bin/pip ]]; then
        local python=${PYTHON:-python3}
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            fail "$python is not Python 3.11 or newer; set PYTHON to one that is"
        "$python" -m venv --clear "$venv"
    fi
    export PATH=$venv/bin:$PATH

    # The stamp lists the sources' checksum, then the package and each extra that is installed.
    local stamp=$venv/installed wanted
    sources=$(find pyproject.toml setup.py csrc -type f -not -name "*.pyc" | sort | xargs cat | cksum)
    grep -qsxF "$sources" "$stamp" || echo "$sources" >"$stamp"
    wanted=$(printf '%s\n' hccl-mpi ${extras//,/ })
    if grep -qvxFf "$stamp" <<<"$wanted"; then
        announce "Building and installing .${extras:+[$extras]} in $venv"
        compiling python -m pip install --quiet --editable ".${extras:+[$extras]}"
        echo "$wanted" >>"$stamp"
    fi
    compile_bytecode .
}

conda=$(type -P micromamba || type -P conda || true)

# conda_create PREFIX PACKAGE...: one at a time, because they share a cache of packages.
conda_create() {
    flock "$environments/conda.lock" \
        "$conda" create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# Puts conda-forge's MPICH on PATH or, without a conda client, the one from PyPI.
use_own_mpich() {
    local prefix=$environments/mpich
    if [[ ! -x $prefix/bin/mpiexec ]]; then
        announce "Installing MPICH in $prefix"
        rm -rf "$prefix"
        if [[ $conda ]]; then
            conda_create "$prefix" mpich
        else
            # Not into the virtual environment, where mpi4py would prefer it to any other MPI.
            python -m pip install --quiet --no-warn-script-location --prefix "$prefix" mpich
        fi
    fi
    export PATH=$prefix/bin:$PATH
}

# Lets Open MPI 4 and 5 run more ranks than cores, on this host alone, and as root.
configure_open_mpi() {
    export OMPI_MCA_rmaps_base_oversubscribe=1
    export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    export OMPI_MCA_pml=${OMPI_MCA_pml:-ob1} OMPI_MCA_btl=${OMPI_MCA_btl:-self,vader}
    if ((EUID == 0)); then
        export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    fi
}

# Uses the MPI on PATH, or our own MPICH if there is none or CI_MPI=mpich. Call use_python first.
use_mpi() {
    case ${CI_MPI:-} in
        mpich) use_own_mpich ;;
        '') type -P mpiexec >/dev/null || use_own_mpich ;;
        *) fail "CI_MPI is '$CI_MPI'; expected 'mpich' or nothing" ;;
    esac
    local libraries
    libraries=$(dirname "$(realpath "$(type -P mpiexec)")")/../lib
    if compgen -G "$libraries/libmpi.so*" >/dev/null; then
        export LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    fi
    configure_open_mpi
    run_ranks 60 2 python ci/check_mpi.py || fail "$(type -P mpiexec) cannot run mpi4py programs"
}

# provide NAME REQUIREMENT...: a second Python in .env/NAME, with mpi4py from PyPI and those.
# torch and torch-new have torch, from conda-forge if possible: PyPI's brings gigabytes of CUDA.
provide() {
    local prefix=$environments/$1 wanted=(cffi mpi4py "${@:2}") torch= from_conda
    case $1 in
        torch) torch=2.10 from_conda=(python=3.11 'torchvision=*=cpu*' scipy) ;;
        torch-new) torch=2.14 from_conda=(python=3.13 numpy) ;;
    esac
    grep -qsxF "${wanted[*]}" "$prefix/installed" && return
    announce "Installing $* in $prefix"
    if [[ ! -f $prefix/installed ]]; then
        rm -rf "$prefix"
        if [[ $torch && $conda ]]; then
            conda_create "$prefix" pip "pytorch-cpu=$torch" "${from_conda[@]}"
        else
            "${PYTHON:-python3}" -m venv "$prefix"
            [[ ! $torch ]] || "$prefix/bin/python" -m pip install --quiet numpy "torch==$torch.*"
        fi
    fi
    "$prefix/bin/python" -m pip install --quiet "${wanted[@]}"
    echo "${wanted[*]}" >>"$prefix/installed"
}

# run_ranks SECONDS RANKS COMMAND...
run_ranks() {
    # --foreground lets Ctrl-C reach mpiexec, which ends its own ranks.
    timeout --foreground --verbose --kill-after=10 "$1" mpiexec -n "$2" "${@:3}" </dev/null
}

# Arguments of python for a pytest job on every rank. A test that hangs prints its stack.
mpi_pytest=(-m pytest --with-mpi --quiet -p no:cacheprovider -o faulthandler_timeout=120)

# build_copy DIRECTORY: builds a copy of the checkout, leaving the checkout's build alone.
build_copy() {
    rm -rf "$1"
    mkdir -p "$1"
    cp -r README.md pyproject.toml setup.py ci csrc examples hccl_mpi tests "$1"
    (cd "$1" && compiling python setup.py --quiet build_ext --inplace --force)
}
