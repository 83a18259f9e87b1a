/* Python's stacks while another thread keeps the GIL, by the code of its module faulthandler. */
#pragma once

/* From malloc, or NULL. Only while Python runs. */
char *dump_python_stacks(void);
