/* Starts and ends Python between two collectives. The argument says how. */
#include <Python.h>
#include <mpi.h>

static int add_factor(PyObject *module) { return PyModule_AddIntConstant(module, "factor", 6); }

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_factor}, {0}};
static PyModuleDef in_one_phase = {PyModuleDef_HEAD_INIT, "old", .m_size = -1};
static PyModuleDef in_two_phases = {PyModuleDef_HEAD_INIT, "new", .m_slots = slots};

static PyObject *make_old(void) { return PyModule_Create(&in_one_phase); }
static PyObject *make_new(void) { return PyModuleDef_Init(&in_two_phases); }

int main(int argc, char **argv) {
    const char *way = argv[1], *code = "print(6 * 7)";
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(way, "with modules")) {
        PyImport_AppendInittab("old", make_old);
        PyImport_AppendInittab("new", make_new);
        code = "import old, new; print(new.factor * 7)";
    }
    if (!strcmp(way, "with a path")) {
        setenv("PYTHONPATH", argv[2], 1);
        code = "import os, first, second\n"
               "print(first.factor * second.factor, os.environ['PYTHONPATH'])";
    }
    if (!strcmp(way, "from a config")) {
        PyConfig config;
        PyConfig_InitPythonConfig(&config);
        Py_InitializeFromConfig(&config);
    } else if (strcmp(way, "never") && (strcmp(way, "on rank 0") || !rank) && !Py_IsInitialized()) {
        Py_Initialize();
    }
    if (Py_IsInitialized()) {
        PyRun_SimpleString(code);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    Py_Finalize();
    return MPI_Bcast(&rank, 1, MPI_INT, 0, MPI_COMM_WORLD) + MPI_Finalize();
}
