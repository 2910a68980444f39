/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_DEVICE_H
#define PINBELL_DEVICE_H

int pinbell_device_init(void);
void pinbell_device_exit(void);

#endif /* PINBELL_DEVICE_H */
