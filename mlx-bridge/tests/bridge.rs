use mlx_bridge::{
    Array, Binary, Dtype, Result, drill, runtime, take_kernel_failure, try_array_to_raw_bytes,
    try_async_eval, try_eval, try_kernel, try_matmul, try_synchronize,
};

fn counting(shape: &[usize]) -> Result<Array> {
    Array::try_arange(shape.iter().product(), Dtype::Float32)?.try_reshape(shape)
}

fn message<T>(result: Result<T>) -> String {
    result.err().map(|error| error.to_string()).unwrap_or_default()
}

fn assert_backend_works() -> Result<()> {
    let product = try_matmul(&counting(&[2, 3])?, &counting(&[3, 2])?)?;
    try_async_eval(&[&product])?;
    assert_eq!(product.try_to_vec::<f32>()?, [10.0, 13.0, 28.0, 40.0]);
    Ok(())
}

#[test]
fn the_library_is_the_pinned_one() -> Result<()> {
    assert!(runtime::try_version()?.starts_with("0.32.5"));
    Ok(())
}

#[test]
fn mismatched_shapes_are_an_error() -> Result<()> {
    assert!(message(try_matmul(&counting(&[2, 3])?, &counting(&[4, 5])?)).contains("[matmul]"));
    assert!(message(Array::try_from_slice(&[1.0], &[2])).contains("size"));
    assert!(message(counting(&[2])?.try_to_vec::<u32>()).contains("Float32"));
    assert!(counting(&[2])?.try_slice(3, 0..1).is_err());
    assert_backend_works()
}

#[test]
fn strided_and_empty_arrays_read_back_in_row_order() -> Result<()> {
    let transposed = counting(&[2, 3])?.try_swap_axes(0, 1)?;
    let want: [f32; 6] = [0.0, 3.0, 1.0, 4.0, 2.0, 5.0];
    assert_eq!(try_array_to_raw_bytes(&transposed)?, bytemuck::bytes_of(&want));
    assert_eq!(counting(&[2, 3])?.try_slice(1, 1..2)?.try_to_vec::<f32>()?, [1.0, 4.0]);
    assert!(Array::try_from_slice::<f32>(&[], &[0, 3])?.try_to_vec::<f32>()?.is_empty());
    Ok(())
}

#[test]
fn an_index_out_of_range_is_clamped() -> Result<()> {
    let indices = Array::try_from_slice(&[1, u32::MAX, 2_000_000_000], &[3])?;
    assert_eq!(counting(&[3])?.try_take(&indices)?.try_to_vec::<f32>()?, [1.0, 2.0, 2.0]);
    Ok(())
}

#[test]
fn a_kernel_sees_its_inputs_in_row_order_and_feeds_later_operations() -> Result<()> {
    let transposed = counting(&[2, 2])?.try_swap_axes(0, 1)?;
    let copy = try_kernel(&[&transposed], &[4], Dtype::Float32, |inputs, output| {
        output.copy_from_slice(inputs[0]);
        Ok(())
    })?;
    assert_eq!(copy.try_with_scalar(Binary::Add, 1.0)?.try_to_vec::<f32>()?, [1.0, 3.0, 2.0, 4.0]);
    Ok(())
}

#[test]
fn a_throw_while_scheduling_is_an_error_from_each_way_to_evaluate() -> Result<()> {
    let doomed = || drill::try_throw_when_scheduled(&counting(&[4])?, "boom");
    assert_eq!(message(try_async_eval(&[&doomed()?])), "boom");
    assert_eq!(message(try_eval(&[&doomed()?])), "boom");
    assert_eq!(message(try_array_to_raw_bytes(&doomed()?)), "boom");
    assert_backend_works()
}

#[test]
fn a_throw_on_the_worker_is_an_error_from_the_read_back() -> Result<()> {
    let doomed = drill::try_throw_when_run(&counting(&[4])?, "boom")?;
    let read = try_async_eval(&[&doomed]).and_then(|()| try_array_to_raw_bytes(&doomed));
    assert_eq!(message(read), "boom");
    let _ = try_synchronize();
    assert_eq!(take_kernel_failure().map(|error| error.to_string()).as_deref(), Some("boom"));
    assert_backend_works()
}

#[test]
fn a_panic_in_a_kernel_is_an_error() -> Result<()> {
    let doomed = try_kernel(&[], &[1], Dtype::Float32, |_, _| panic!("boom"))?;
    assert_eq!(message(try_eval(&[&doomed])), "a kernel panicked: boom");
    let _ = try_synchronize();
    assert_backend_works()
}

#[test]
fn an_exception_of_any_type_is_an_error() -> Result<()> {
    let doomed = drill::try_throw_foreign_when_scheduled(&counting(&[4])?)?;
    assert!(message(try_eval(&[&doomed])).contains("not a std::exception"));
    assert_backend_works()
}
