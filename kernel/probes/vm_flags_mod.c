// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Linux 6.3, RHEL 9.5 */
#include <linux/mm.h>

void probe(struct vm_area_struct *vma);
void probe(struct vm_area_struct *vma)
{
	vm_flags_mod(vma, VM_DONTCOPY, VM_MAYEXEC);
}
