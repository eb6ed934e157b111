
; What every module that runs may call.

declare i32 @dprintf(i32, ptr, ...)
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn
declare ptr @memmove(ptr, ptr, i64)

; A failure makes the entry point return `status`. The program's tiles are not freed.
define internal void @kernelc_assert(i1 %holds, i64 %exit, i32 %status) {
  br i1 %holds, label %done, label %fail
fail:
  %buffer = inttoptr i64 %exit to ptr
  call void @_longjmp(ptr %buffer, i32 %status)
  unreachable
done:
  ret void
}

; `memref.copy` calls this with a rank and a descriptor for each side. The sizes, and then the strides, end a descriptor.
%kernelc.unranked = type { i64, ptr }
%kernelc.descriptor = type { ptr, ptr, i64, [0 x i64] }

define internal void @memrefCopy(i64 %bytes, ptr %source, ptr %target) {
  %rank = load i64, ptr %source
  %from = call { ptr, ptr } @kernelc_first(i64 %bytes, ptr %source)
  %to = call { ptr, ptr } @kernelc_first(i64 %bytes, ptr %target)
  %from.data = extractvalue { ptr, ptr } %from, 0
  %from.sizes = extractvalue { ptr, ptr } %from, 1
  %to.data = extractvalue { ptr, ptr } %to, 0
  %to.sizes = extractvalue { ptr, ptr } %to, 1
  call void @kernelc_copy(i64 %bytes, i64 %rank, i64 0, ptr %from.data, ptr %from.sizes, ptr %to.data, ptr %to.sizes)
  ret void
}

; The addresses of a view's first element and of its sizes.
define internal { ptr, ptr } @kernelc_first(i64 %bytes, ptr %unranked) {
  %slot = getelementptr %kernelc.unranked, ptr %unranked, i64 0, i32 1
  %descriptor = load ptr, ptr %slot
  %fields = load { ptr, ptr, i64 }, ptr %descriptor
  %aligned = extractvalue { ptr, ptr, i64 } %fields, 1
  %offset = extractvalue { ptr, ptr, i64 } %fields, 2
  %skipped = mul i64 %offset, %bytes
  %data = getelementptr i8, ptr %aligned, i64 %skipped
  %sizes = getelementptr %kernelc.descriptor, ptr %descriptor, i64 0, i32 3
  %half = insertvalue { ptr, ptr } poison, ptr %data, 0
  %both = insertvalue { ptr, ptr } %half, ptr %sizes, 1
  ret { ptr, ptr } %both
}

; Copies the axes from `axis` on, in row-major order.
define internal void @kernelc_copy(i64 %bytes, i64 %rank, i64 %axis, ptr %from, ptr %from.sizes, ptr %to, ptr %to.sizes) {
start:
  %innermost = icmp eq i64 %axis, %rank
  br i1 %innermost, label %element, label %line
element:
  call ptr @memmove(ptr %to, ptr %from, i64 %bytes)
  ret void
line:
  %inner = add i64 %axis, 1
  %place = add i64 %axis, %rank
  %size.at = getelementptr i64, ptr %from.sizes, i64 %axis
  %from.at = getelementptr i64, ptr %from.sizes, i64 %place
  %to.at = getelementptr i64, ptr %to.sizes, i64 %place
  %size = load i64, ptr %size.at
  %from.stride = load i64, ptr %from.at
  %to.stride = load i64, ptr %to.at
  br label %test
test:
  %index = phi i64 [0, %line], [%next, %step]
  %more = icmp slt i64 %index, %size
  br i1 %more, label %step, label %done
step:
  %scaled = mul i64 %index, %bytes
  %from.skipped = mul i64 %scaled, %from.stride
  %to.skipped = mul i64 %scaled, %to.stride
  %from.row = getelementptr i8, ptr %from, i64 %from.skipped
  %to.row = getelementptr i8, ptr %to, i64 %to.skipped
  call void @kernelc_copy(i64 %bytes, i64 %rank, i64 %inner, ptr %from.row, ptr %from.sizes, ptr %to.row, ptr %to.sizes)
  %next = add i64 %index, 1
  br label %test
done:
  ret void
}

; LLVM calls this where a processor has no instruction for it, and older C run-time libraries lack it.
define hidden bfloat @__truncsfbf2(float %value) {
  %bits = bitcast float %value to i32
  %high = lshr i32 %bits, 16
  %odd = and i32 %high, 1
  %almost = add i32 %bits, 32767
  %sum = add i32 %almost, %odd
  %rounded = lshr i32 %sum, 16
  %nan = fcmp uno float %value, 0.0
  %wide = select i1 %nan, i32 32767, i32 %rounded
  %narrow = trunc i32 %wide to i16
  %result = bitcast i16 %narrow to bfloat
  ret bfloat %result
}
