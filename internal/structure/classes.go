package structure

import "strings"

var (
	// baseClasses are the current base classes of the NeXus standard, and NXcanSAS, which raw files use as one.
	baseClasses = strings.Fields(`
		NXaberration NXactivity NXactuator NXaperture NXapm_charge_state_analysis NXapm_event_data NXapm_instrument
		NXapm_measurement NXapm_ranging NXapm_reconstruction NXapm_simulation NXatom NXattenuator NXbeam NXbeam_stop
		NXbeam_transfer_matrix_table NXbending_magnet NXcalibration NXcanSAS NXcapillary NXcg_alpha_complex NXcg_cylinder
		NXcg_ellipsoid NXcg_face_list_data_structure NXcg_grid NXcg_half_edge_data_structure NXcg_hexahedron
		NXcg_parallelogram NXcg_point NXcg_polygon NXcg_polyhedron NXcg_polyline NXcg_primitive NXcg_roi NXcg_tetrahedron
		NXcg_triangle NXcg_unit_normal NXchemical_composition NXcircuit NXcite NXcollection NXcollectioncolumn NXcollimator
		NXcomponent NXcoordinate_system NXcorrector_cs NXcrystal NXcs_computer NXcs_filter_boolean_mask NXcs_memory NXcs_prng
		NXcs_processor NXcs_profiling NXcs_profiling_event NXcs_storage NXcylindrical_geometry NXdata NXdeflector NXdetector
		NXdetector_channel NXdetector_group NXdetector_module NXdisk_chopper NXdistortion NXebeam_column
		NXelectromagnetic_lens NXelectron_detector NXelectronanalyzer NXem_ebsd NXem_eds NXem_eels NXem_event_data NXem_img
		NXem_instrument NXem_interaction_volume NXem_measurement NXem_optical_system NXem_simulation NXenergydispersion
		NXentry NXenvironment NXevent_data NXfabrication NXfermi_chopper NXfilter NXfit NXfit_function NXflipper
		NXfresnel_zone_plate NXgrating NXguide NXhistory NXibeam_column NXimage NXinsertion_device NXinstrument NXlog
		NXmanipulator NXmirror NXmoderator NXmonitor NXmonochromator NXnote NXobject NXoff_geometry NXoptical_lens
		NXoptical_window NXparameters NXpdb NXpeak NXphase NXpid_controller NXpinhole NXpolarizer NXpositioner NXprocess
		NXprogram NXpump NXreflections NXregistration NXresolution NXroi_process NXroot NXrotations NXsample
		NXsample_component NXscan_controller NXsensor NXslit NXsource NXspectrum NXspindispersion NXsubentry NXtransformations
		NXunit_cell NXuser NXvelocity_selector NXwaveplate NXxraylens`)

	deprecatedClasses = strings.Fields("NXgeometry NXorientation NXshape NXtranslation")

	// componentClasses describe physical components, which have a position.
	componentClasses = strings.Fields(`
		NXaperture NXattenuator NXbeam NXbeam_stop NXbending_magnet NXcapillary NXcollimator NXcrystal NXdetector
		NXdetector_module NXdisk_chopper NXfermi_chopper NXfilter NXflipper NXfresnel_zone_plate NXgrating NXguide
		NXinsertion_device NXmirror NXmoderator NXmonitor NXmonochromator NXpinhole NXpolarizer NXpositioner NXsample NXsensor
		NXslit NXsource NXvelocity_selector NXxraylens`)
)
